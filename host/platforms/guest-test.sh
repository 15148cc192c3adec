# What the guest with systemd runs, as root.
loginctl enable-linger agent
systemctl start user@1000.service
HAS_SYSTEMD=1 ./inside.test -test.v -test.run "$(cat tests)" > log 2>&1
cat log
