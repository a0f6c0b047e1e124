// Between the engine's text and the library's.

#pragma once

#include "CoreMinimal.h"

#include <inlay.hpp>

DECLARE_LOG_CATEGORY_EXTERN(LogInlay, Log, All);

namespace InlayText
{
inline std::string ToUtf8(const FString& Text)
{
    const auto Converted = StringCast<UTF8CHAR>(*Text, Text.Len());
    return std::string(reinterpret_cast<const char*>(Converted.Get()), static_cast<size_t>(Converted.Length()));
}

inline FString FromUtf8(std::string_view Text)
{
    const UTF8CHAR* Start = reinterpret_cast<const UTF8CHAR*>(Text.data());
    const auto Converted = StringCast<TCHAR>(Start, static_cast<int32>(Text.size()));
    FString Result;
    Result.AppendChars(Converted.Get(), Converted.Length());
    return Result;
}

inline void LogError(const inlay::Error& Failure)
{
    UE_LOG(LogInlay, Error, TEXT("%s"), *FromUtf8(Failure.to_string()));
}
}
