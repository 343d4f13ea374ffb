"""`python -m april_bp` is the `april-bp` command."""

from april_bp.cli.app import main

if __name__ == "__main__":
    main()
