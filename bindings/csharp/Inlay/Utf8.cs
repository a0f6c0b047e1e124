using System;
using System.Text;

namespace Inlay
{
    /// <summary>Strings as the library takes and gives them.</summary>
    internal static unsafe class Utf8
    {
        private static readonly UTF8Encoding Strict = new(false, throwOnInvalidBytes: true);

        /// <summary>Text, which goes with its length. A NUL is kept, and a lone surrogate becomes U+FFFD.</summary>
        public static byte[] Text(string text, string parameter) =>
            Encoding.UTF8.GetBytes(Argument.NotNull(text, parameter));

        /// <summary>A path, key or role, which ends with a NUL. Changed, it would name something else.</summary>
        public static byte[] Name(string name, string parameter)
        {
            if (Array.IndexOf(Text(name, parameter), (byte)0) >= 0)
            {
                throw new ArgumentException("A name can't hold a NUL character.", parameter);
            }
            try
            {
                return Strict.GetBytes(name + "\0");
            }
            catch (EncoderFallbackException cause)
            {
                throw new ArgumentException("A name can't hold half of a surrogate pair.", parameter, cause);
            }
        }

        public static string DecodeTerminated(byte* text)
        {
            int length = 0;
            while (text[length] != 0)
            {
                length++;
            }
            return Encoding.UTF8.GetString(text, length);
        }
    }
}
