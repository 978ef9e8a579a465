# Workers on hosts that you can log in to, over TLS. The scheduler runs in the driver.
# The hosts must be in your known_hosts, have dmvf installed, and be able to connect back to the driver.
kind: ssh
workers: 4      # in all, dealt out to the hosts in turn; default: one a host
threads: 4      # per worker
memory: 16GB    # per worker
options:
  hosts: [node1.example.org, node2.example.org]
  # python: /opt/dmvf/bin/python          # default: the same path as the driver's
  # scheduler_host: driver.example.org    # the driver's address, as the hosts know it
  # forward_env: [AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY]
  # connect_options:                      # for asyncssh.connect; ~/.ssh/config applies too
  #   username: alice
  #   client_keys: [~/.ssh/id_ed25519]
