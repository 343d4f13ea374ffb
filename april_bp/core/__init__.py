"""What every other package stands on: errors, argument checks, randomness, files, the machine."""
