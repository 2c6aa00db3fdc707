"""`classify --ray`: its throughput, and the capacity of its driver with fake workers."""
