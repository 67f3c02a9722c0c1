"""The stored run, and what is read from it: findings, drift, baselines and reports."""
