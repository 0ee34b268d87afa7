"""Changes as a patch that `git apply` takes."""
