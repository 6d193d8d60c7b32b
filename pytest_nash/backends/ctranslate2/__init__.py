"""Converting a model for CTranslate2, and running it there."""
