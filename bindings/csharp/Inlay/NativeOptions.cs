using System;
using System.Collections.Generic;
using System.Linq;
using Inlay.Native;
using static Inlay.Native.NativeMethods;

namespace Inlay
{
    /// <summary>The library's copy of some options, for one call. It keeps the objects that they name alive.</summary>
    internal sealed unsafe class NativeOptions : IDisposable
    {
        private readonly Options? options;

        public NativeOptions(Options? options)
        {
            this.options = options;
            if (options is null)
            {
                return;
            }
            il_error error;
            il_options handle;
            InlayException.Check(il_options_create(&handle, &error), &error);
            Handle = handle;
            try
            {
                foreach (KeyValuePair<string, object> entry in options.Values)
                {
                    fixed (byte* key = Utf8.Name(entry.Key, nameof(options)))
                    {
                        InlayException.Check(Set(key, entry.Value, &error), &error);
                    }
                }
            }
            catch
            {
                Dispose();
                throw;
            }
        }

        private delegate int TextSetter(il_options options, byte* key, byte* text, nuint length, il_error* error);

        public il_options Handle { get; }

        /// <summary>What the source among the options has lent, held until this is disposed.</summary>
        public Loan? Loan { get; private set; }

        public void Dispose()
        {
            _ = il_options_release(Handle, null);
            Loan?.Release();
            GC.KeepAlive(options);
        }

        private int Set(byte* key, object value, il_error* error)
        {
            if (value is Source source)
            {
                // The library has one key for a source, and refuses a second before it reads anything.
                Loan ??= source.Borrow();
            }
            return value switch
            {
                bool flag => il_options_set_int(Handle, key, flag ? 1 : 0, error),
                long number => il_options_set_int(Handle, key, number, error),
                double number => il_options_set_float(Handle, key, number, error),
                string text => SetText(il_options_set_text, key, text, error),
                Options.JsonText json => SetText(il_options_set_json, key, json.Text, error),
                NativeObject other => il_options_set_handle(Handle, key, other.LiveId(), error),
                IEnumerable<string> texts when !texts.Any() => SetText(il_options_set_json, key, "[]", error),
                _ => AddTexts(key, (IEnumerable<string>)value, error),
            };
        }

        private int AddTexts(byte* key, IEnumerable<string> texts, il_error* error)
        {
            foreach (string text in texts)
            {
                InlayException.Check(SetText(il_options_add_text, key, text, error), error);
            }
            return IL_OK;
        }

        private int SetText(TextSetter set, byte* key, string text, il_error* error)
        {
            byte[] bytes = Utf8.Text(text, nameof(text));
            fixed (byte* start = bytes)
            {
                return set(Handle, key, start, (nuint)bytes.Length, error);
            }
        }
    }
}
