"""What the user gets: findings, the report and reproducers."""
