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
swapped:*:1005:1000::/home/swapped:/bin/bash
full:*:1006:1000::/home/full:/bin/bash
readonly:*:1007:1000::/home/readonly:/bin/bash
END
mount --bind passwd /etc/passwd
for user in agent fish tcsh noisy noexec swapped full; do install -d -o $user /home/$user; done
mount -t tmpfs -o size=1m,uid=1006,mode=755 small /home/full
echo 'exec bash --norc' > /home/swapped/.bashrc
mkdir -p /home/readonly/bin
echo 'PATH=$HOME/bin:$PATH' > /home/readonly/.profile
echo 'echo "loaded in $HOME"' | install /dev/stdin /home/readonly/bin/loader
mount -t tmpfs -o noexec,uid=1004,mode=755 empty /home/noexec
printf '%s\n' 'printf "Welcome\n\377 and no line end"' 'echo "A warning" >&2' 'read -r answer' > /home/noisy/.bashrc

mkdir /run/sshd
/usr/sbin/sshd -f /dev/null -h "$PWD/host_key" -E "$PWD/sshd.log" -o AuthorizedKeysFile="$PWD/id.pub" -o StrictModes=no -o MaxStartups=4
retry test -s /run/sshd.pid
