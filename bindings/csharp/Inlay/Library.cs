using System;
using System.Collections.Generic;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>What the library can tell without a runtime.</summary>
    public static unsafe class Library
    {
        /// <summary>The native library's version, such as "0.1.0".</summary>
        public static string Version => Utf8.DecodeTerminated(il_version());

        /// <summary>
        /// Lists the GPU adapters, best first. <see cref="RuntimeOptions.Adapter"/> takes an index, as text. It blocks
        /// while the graphics drivers load.
        /// </summary>
        public static IReadOnlyList<Adapter> GetAdapters()
        {
            CheckVersion();
            il_error error;
            nuint count;
            InlayException.Check(il_adapter_count(&count, &error), &error);
            var adapters = new Adapter[(int)count];
            for (int index = 0; index < adapters.Length; index++)
            {
                var info = new il_adapter_info { struct_size = (uint)sizeof(il_adapter_info) };
                InlayException.Check(il_adapter_describe((nuint)index, &info, &error), &error);
                adapters[index] = new Adapter(&info);
            }
            return adapters;
        }

        /// <summary>
        /// Says what a model would take on the CPU or a GPU, from its config and its weights' headers.
        /// </summary>
        public static Plan Plan(string path, Backend backend, PlanOptions? options = null)
        {
            CheckVersion();
            int place = backend switch
            {
                Backend.Cpu => IL_BACKEND_CPU,
                Backend.Gpu => IL_BACKEND_GPU,
                _ => throw new ArgumentOutOfRangeException(nameof(backend), backend, "A plan is for Cpu or Gpu."),
            };
            using var native = new NativeOptions(options);
            var plan = new il_plan { struct_size = (uint)sizeof(il_plan) };
            il_error error;
            fixed (byte* name = Utf8.Name(path, nameof(path)))
            {
                int status = il_model_plan(name, place, native.Handle, &plan, &error);
                return status == IL_OK
                    ? new Plan(plan)
                    : throw InlayException.From(&error, native.Loan?.TakeFailure(status));
            }
        }

        /// <summary>Comes before any call that an older library might lack.</summary>
        internal static void CheckVersion()
        {
            uint found = il_abi_version();
            if (found < IL_ABI_VERSION)
            {
                throw new InlayException(
                    Status.Unsupported,
                    $"the inlay library has ABI version {found}, and this binding needs {IL_ABI_VERSION} or later: "
                        + "update the library");
            }
        }
    }
}
