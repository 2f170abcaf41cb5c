"""The networks. Each is a frozen config, an NNX module, and the batch that it takes."""
