"""Run cases on a build, through asv."""
