from tests.corrections.sweep.known import explanation
