"""Fine-tuning a tagger's text encoder, for `mlcll fit --tune`. docs/fine-tuning.md describes the method."""
