"""From a bound policy to the kernel's tables and Landlock's trees."""
