"""What the benchmark and the studies are built from. It uses april_bp's public API alone."""
