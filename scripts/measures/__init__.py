"""The measures of scripts/bench. Each takes a scratch folder, and gives figures."""
