"""Knowledge tracing, from raw logs to mastery."""
