"""Says why a node fails, differs or makes NaN, and which side is wrong."""
