"""From conversations to summaries with a loaded model: the `Summarizer`, its settings, and long inputs."""
