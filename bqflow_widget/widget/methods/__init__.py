"""Forms for the Job methods. Each calls the public method that its Python line shows."""
