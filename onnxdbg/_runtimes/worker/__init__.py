"""The process that native runtimes live in, so that their crash or hang costs only that process."""
