"""The engine for OpenAI and compatible servers."""
