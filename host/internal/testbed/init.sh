# The first process of a test machine. It runs the script $1, and ends everything when its input ends.
set -eu
read -r _ # The link is there.
ip link set lo up
ip address add "$ADDRESS/31" dev eth0
ip link set eth0 up
hostname far
mount -t proc proc /proc

# The servers look installed, and none of the test's own files are in sight.
mount -t tmpfs -o mode=755 opt /opt
mkdir /opt/state /opt/servers /opt/kubernetes
mount --bind "$PWD" /opt/state
mount --bind -o ro "$SERVERS" /opt/servers
mount --bind -o ro "$KUBERNETES" /opt/kubernetes
mount -t overlay -o lowerdir=/opt/servers/usr:/usr usr /usr
cd /opt/state
for dir in /run /home /root /var/log; do mount -t tmpfs -o mode=755 empty $dir; done
for dir in /tmp /var/tmp; do mount -t tmpfs -o noexec empty $dir; done
mount -t tmpfs empty /dev/shm

retry() { until "$@" > retry.log 2>&1; do sleep 0.2; done; }
. "./$1"
touch ready
cat > /dev/null
