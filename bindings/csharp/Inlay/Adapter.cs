using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>What sort of device an adapter is. A later library may give a value that has no name here.</summary>
    public enum AdapterKind
    {
        /// <summary>A GPU with its own memory.</summary>
        Discrete = IL_ADAPTER_DISCRETE,

        /// <summary>A GPU that shares the CPU's memory.</summary>
        Integrated = IL_ADAPTER_INTEGRATED,

        /// <summary>A virtual GPU, or one of an unknown sort.</summary>
        Other = IL_ADAPTER_OTHER,

        /// <summary>A driver that runs on the CPU. <see cref="Backend.Auto"/> never takes one.</summary>
        Software = IL_ADAPTER_SOFTWARE,
    }

    /// <summary>Facts about a GPU adapter.</summary>
    public sealed class Adapter
    {
        internal unsafe Adapter(il_adapter_info* info)
        {
            Kind = (AdapterKind)info->kind;
            Name = Utf8.DecodeTerminated(info->name);
        }

        /// <summary>What sort of device it is.</summary>
        public AdapterKind Kind { get; }

        /// <summary>Its name and graphics API.</summary>
        public string Name { get; }
    }
}
