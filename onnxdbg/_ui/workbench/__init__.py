"""The kernel's side of the workbench, whose browser side is built from `extension/`."""
