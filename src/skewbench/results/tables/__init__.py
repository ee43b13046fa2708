"""Tables: what they hold (`cells`, `build`) and how they are written (`formats`, `terminal`)."""
