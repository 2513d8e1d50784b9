"""The Kubernetes client, and the tasks and queues around it. It knows nothing of scheduling."""
