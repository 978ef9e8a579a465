# Join a scheduler that is already running. dmvf leaves it and its workers running.
kind: scheduler
workers: 1      # wait for at least this many
timeout: 5m
options:
  address: tcp://127.0.0.1:8786
  # Or, in place of the address, the file from `dask scheduler --scheduler-file`:
  # scheduler_file: /shared/scheduler.json
  # For a tls:// scheduler, all three:
  # tls_ca_file: ~/dask/ca.pem
  # tls_client_cert: ~/dask/client.pem
  # tls_client_key: ~/dask/client.key
