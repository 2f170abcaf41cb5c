"""From a folder, one's own or a benchmark's, to the documents that `prepare` stores."""
