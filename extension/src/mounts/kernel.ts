import type { Kernel } from "@jupyterlab/services";

/** Calls `onLost` when the kernel dies, restarts or is shut down. Returns its undoing. */
export function watchKernel(kernel: Kernel.IKernelConnection, onLost: () => void): () => void {
  const watch = (_: unknown, status: Kernel.Status) => {
    if (["restarting", "autorestarting", "dead"].includes(status)) onLost();
  };
  kernel.statusChanged.connect(watch);
  kernel.disposed.connect(onLost);
  return () => {
    kernel.statusChanged.disconnect(watch);
    kernel.disposed.disconnect(onLost);
  };
}
