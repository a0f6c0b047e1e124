using System;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>Ends a runtime. It doesn't refer to the <see cref="Runtime"/>, and so doesn't keep it alive.</summary>
    internal sealed unsafe class RuntimeRelease
    {
        private readonly object gate = new();
        private readonly il_runtime runtime;
        private bool isArranged;

        public RuntimeRelease(il_runtime runtime) => this.runtime = runtime;

        /// <summary>Where the type is missing or was stripped, this is merely false.</summary>
        public static bool IsMono => Type.GetType("Mono.Runtime") != null;

        /// <summary>Returns once the threads have been joined, also if another thread came first.</summary>
        public void Run()
        {
            lock (gate)
            {
                _ = il_runtime_release(runtime, null);
                if (isArranged)
                {
                    AppDomain.CurrentDomain.ProcessExit -= OnExit;
                }
            }
        }

        /// <summary>
        /// Mono doesn't exit while a thread that has ever called a reader is alive, and it runs finalizers only later.
        /// </summary>
        public void ArrangeForExit()
        {
            lock (gate)
            {
                if (!isArranged && IsMono)
                {
                    isArranged = true;
                    AppDomain.CurrentDomain.ProcessExit += OnExit;
                }
            }
        }

        private void OnExit(object? sender, EventArgs arguments) => Run();
    }
}
