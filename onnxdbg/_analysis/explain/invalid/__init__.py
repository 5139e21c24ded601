"""Rules that make a node invalid at any size. A lenient runtime may still run such a node."""
