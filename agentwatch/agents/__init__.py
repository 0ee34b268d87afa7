"""What is known of each coding agent: how it is wired into a run, and how it reports its calls."""
