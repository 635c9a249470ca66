"""From each library's trained model to a Forest. None of these imports its library."""
