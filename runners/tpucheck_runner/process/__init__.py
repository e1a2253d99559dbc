"""The fork server, and the request loop of the processes that it forks."""
