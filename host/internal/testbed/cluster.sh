# A cluster of one node. Its pods have no route to anywhere.
mkdir -p lib cni image/bin
mount --bind lib /var/lib
mount --make-rshared /
# The kubelet would set these for the whole kernel, so it gets stand-ins.
for setting in kernel/panic kernel/panic_on_oops kernel/keys/root_maxbytes kernel/keys/root_maxkeys vm/overcommit_memory vm/panic_on_oom; do
  echo 0 > "/run/${setting##*/}"
  mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
done
for controller in /sys/fs/cgroup/*/; do mkdir -p "$controller$NAME"; done
cp /sys/fs/cgroup/cpuset/cpuset.cpus /sys/fs/cgroup/cpuset/cpuset.mems "/sys/fs/cgroup/cpuset/$NAME"

for user in admin:system:masters runner:people; do
  name=${user%%:*} token=$(openssl rand -hex 20)
  echo "$token,$name,$name,${user#*:}" >> tokens.csv
  cat > "$name.yaml" <<END
current-context: it
clusters: [{name: it, cluster: {server: "https://$ADDRESS:6443", certificate-authority: /opt/state/tls/apiserver.crt}}]
users: [{name: it, user: {token: "$token"}}]
contexts: [{name: it, context: {cluster: it, user: it, namespace: jobs}}]
END
done
export KUBECONFIG=$PWD/admin.yaml HOME=/run
openssl genrsa -out signing.pem 2048
etcd --data-dir /run/etcd > etcd.log 2>&1 &
kube-apiserver --etcd-servers=http://localhost:2379 --advertise-address="$ADDRESS" --cert-dir=tls --authorization-mode=RBAC --token-auth-file=tokens.csv \
  --service-account-issuer=test --service-account-key-file=signing.pem --service-account-signing-key-file=signing.pem > apiserver.log 2>&1 &

cat > cni/pods.conf <<END
{"cniVersion": "0.4.0", "name": "pods", "type": "ptp", "ipam": {"type": "host-local", "subnet": "198.19.0.0/24"}}
END
cat > containerd.toml <<END
version = 2
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "test/busybox:1"
  restrict_oom_score_adj = true
[plugins."io.containerd.grpc.v1.cri".cni]
  bin_dir = "/usr/lib/cni"
  conf_dir = "$PWD/cni"
END
containerd -c containerd.toml > containerd.log 2>&1 &
retry ctr version

# usage: publish NAME, which makes an image of the directory image.
publish() {
  tar -c -C image -f root.tar .
  printf '{"os": "linux", "architecture": "%s", "config": {"Cmd": ["/bin/sleep", "365d"]}, "rootfs": {"type": "layers", "diff_ids": ["sha256:%.64s"]}}' \
    "$(dpkg --print-architecture)" "$(sha256sum root.tar)" > image.json
  printf '[{"RepoTags": ["%s"], "Config": "image.json", "Layers": ["root.tar"]}]' "$1" > manifest.json
  tar -c root.tar image.json manifest.json | ctr --namespace k8s.io image import -
}
cp /opt/servers/bin/busybox image/bin/echo
publish test/no-shell:1
mv image/bin/echo image/bin/busybox
chroot image /bin/busybox --list | grep -vx busybox | xargs -I {} ln -s busybox image/bin/{}
publish test/busybox:1

cat > kubelet.yaml <<END
kind: KubeletConfiguration
apiVersion: kubelet.config.k8s.io/v1beta1
address: 127.0.0.1
authentication: {anonymous: {enabled: true}, webhook: {enabled: false}}
authorization: {mode: AlwaysAllow}
cgroupRoot: /$NAME
oomScoreAdj: 0
maxOpenFiles: $(ulimit -n)
failSwapOn: false
makeIPTablesUtilChains: false
resolvConf: /dev/null
volumePluginDir: /run/flex
# A full disk here must not evict pods, nor remove the images.
evictionHard: {memory.available: 1Mi}
imageGCHighThresholdPercent: 100
END
retry kubectl get --raw /readyz
kube-scheduler --kubeconfig=admin.yaml --leader-elect=false > scheduler.log 2>&1 &
kube-controller-manager --kubeconfig=admin.yaml --leader-elect=false --flex-volume-plugin-dir=/run/flex > controllers.log 2>&1 &
kubelet --kubeconfig=admin.yaml --config=kubelet.yaml --hostname-override=localhost --node-ip="$ADDRESS" > kubelet.log 2>&1 &
kubectl create namespace jobs
kubectl label namespace jobs pod-security.kubernetes.io/enforce=restricted
retry kubectl get serviceaccount/default
retry sh -c 'kubectl get node/localhost -o "jsonpath={.status.allocatable.pods}[{.spec.taints}]" | grep -F "110[]"'
