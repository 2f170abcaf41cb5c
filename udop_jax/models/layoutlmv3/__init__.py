"""LayoutLMv3 (Huang et al., 2022). Without layout and image, it is RoBERTa."""
