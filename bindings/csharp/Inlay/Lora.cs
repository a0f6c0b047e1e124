using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>
    /// A LoRA adapter for one model, which a session takes as <see cref="SessionOptions.Lora"/>. Its sessions go on
    /// working after it is disposed.
    /// </summary>
    public sealed unsafe class Lora : NativeObject
    {
        private Lora(Runtime owner, il_lora lora) : base(owner, lora.id)
        {
        }

        internal static Lora Take(Job job)
        {
            il_error error;
            il_lora lora;
            job.Check(il_job_take_lora(job.Handle, &lora, &error), &error);
            return new Lora(job.Owner, lora);
        }

        private protected override void Release(bool isFinalizing) => _ = il_lora_release(new() { id = Id }, null);
    }
}
