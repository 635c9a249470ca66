"""The PyTorch models. They share one vocabulary, one batcher and one training loop."""
