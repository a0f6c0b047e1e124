using System;

namespace Inlay
{
    /// <summary>Checks of what the library itself can't see.</summary>
    internal static class Argument
    {
        public static T NotNull<T>(T? value, string parameter) where T : class =>
            value ?? throw new ArgumentNullException(parameter);

        public static ulong NotNegative(long value, string parameter) =>
            value >= 0 ? (ulong)value : throw new ArgumentOutOfRangeException(parameter, value, "It is negative.");
    }
}
