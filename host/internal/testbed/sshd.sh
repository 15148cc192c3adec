# An OpenSSH server, with a user for each kind of login that is known to trouble runners.
ssh-keygen -q -t ed25519 -N '' -f id
ssh-keygen -q -t ed25519 -N '' -f host_key
echo "$ADDRESS $(cat host_key.pub)" > known_hosts

cat > passwd <<END
root:*:0:0::/root:/bin/sh
sshd:*:900:900::/run/sshd:/bin/false
agent:*:1000:1000::/home/agent:/bin/bash
fish:*:1001:1000::/home/fish:/usr/bin/fish
tcsh:*:1002:1000::/home/tcsh:/opt/servers/bin/tcsh
noisy:*:1003:1000::/home/noisy:/bin/bash
noexec:*:1004:1000::/home/noexec:/bin/sh
END
mount --bind passwd /etc/passwd
for user in agent fish tcsh noisy noexec; do install -d -o $user /home/$user; done
mount -t tmpfs -o noexec,uid=1004,mode=755 empty /home/noexec
printf '%s\n' 'printf "Welcome\n\377 and no line end"' 'echo "A warning" >&2' 'read -r answer' > /home/noisy/.bashrc

mkdir /run/sshd
/usr/sbin/sshd -f /dev/null -h "$PWD/host_key" -E sshd.log -o AuthorizedKeysFile="$PWD/id.pub" -o StrictModes=no -o MaxStartups=4
retry test -s /run/sshd.pid
