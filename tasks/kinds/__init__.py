"""A class for each kind of task. `tasks/registry.py` names them."""
