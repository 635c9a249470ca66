"""From a table of judgments to a model: audit, train, evaluate, score and export."""
