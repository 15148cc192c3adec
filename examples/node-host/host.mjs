// A host with no Go in it: go-plugin's handshake by hand, then gRPC from adapter.proto. It needs openssl.
// usage: node host.mjs PLUGIN_BINARY CONFIG_JSON
import { execFileSync, spawn } from "node:child_process";
import { X509Certificate } from "node:crypto";
import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { fileURLToPath } from "node:url";
import grpc from "@grpc/grpc-js";
import { loadSync } from "@grpc/proto-loader";

const [binary, config] = process.argv.slice(2);
if (!binary || !config) throw new Error("usage: node host.mjs PLUGIN_BINARY CONFIG_JSON");

// The plugin will accept only the certificate that it is started with.
const request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout - -subj /CN=localhost";
const pem = execFileSync("openssl", request.split(" "), { stdio: "pipe" });
const certificate = new X509Certificate(pem).toString();

const socketDir = mkdtempSync(join(tmpdir(), "host-"));
const removeSocket = () => rmSync(socketDir, { recursive: true, force: true });
process.on("exit", removeSocket);
const plugin = spawn(binary, {
  stdio: ["ignore", "pipe", "ignore"],
  detached: true,
  env: {
    ...process.env,
    PAPERCLIP_ADAPTER_MAGIC_COOKIE: "paperclip-adapter",
    PLUGIN_PROTOCOL_VERSIONS: "1",
    PLUGIN_CLIENT_CERT: certificate,
    PLUGIN_UNIX_SOCKET_DIR: socketDir,
  },
});

const { value: handshake = "" } = await createInterface(plugin.stdout)[Symbol.asyncIterator]().next();
const [, protocol, network, address, , pluginCertificate] = handshake.split("|");
if (protocol !== "1") throw new Error(`this host speaks protocol 1, and the plugin said: ${handshake}`);

const proto = loadSync(fileURLToPath(new URL("../../shared/transport/adapter.proto", import.meta.url)), { longs: Number });
const { AdapterService } = /** @type {any} */ (grpc.loadPackageDefinition(proto)).paperclip.adapter.v1;
const trusted = Buffer.from(new X509Certificate(Buffer.from(pluginCertificate, "base64")).toString());
const adapter = new AdapterService(network === "unix" ? `unix:${address}` : address, grpc.credentials.createSsl(trusted, pem, Buffer.from(certificate)), {
  "grpc.ssl_target_name_override": "localhost",
  "grpc.enable_http_proxy": 0,
  "grpc.max_receive_message_length": -1,
});
await new Promise((ready, fail) => adapter.waitForReady(Date.now() + 10_000, /** @param {Error} [error] */ (error) => (error ? fail(error) : ready(null))));
removeSocket(); // Now nothing else can reach the plugin.

const run = adapter.execute();
run.write({ start: { runId: "node-run", configJson: Buffer.from(config), baseDir: Buffer.from(process.cwd()) } });
process.on("SIGINT", () => run.write({ cancel: {} }));
for await (const { stdout, stderr, result } of run) {
  if (stdout) process.stdout.write(stdout);
  if (stderr) process.stderr.write(stderr);
  if (result) {
    console.error(result.errorCode ? `failed (${result.errorCode}): ${result.errorMessage}` : `succeeded: ${result.summary ?? ""}`);
    process.exitCode = result.errorCode ? 1 : 0;
  }
}
adapter.close();
plugin.kill();
