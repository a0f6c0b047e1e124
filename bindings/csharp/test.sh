#!/usr/bin/env bash
# Builds the binding and the Unity package with warnings as errors, and runs their tests on .NET and on Mono.
# shellcheck source-path=SCRIPTDIR source=../testing.sh
. "$(dirname "$0")/../testing.sh"
need dotnet mono python3 cc

export DOTNET_CLI_TELEMETRY_OPTOUT=1 DOTNET_NOLOGO=1 DOTNET_CLI_WORKLOAD_UPDATE_NOTIFY_DISABLE=1
export DOTNET_GENERATE_ASPNET_CERTIFICATE=false DOTNET_ADD_GLOBAL_TOOLS_TO_PATH=false DOTNET_EnableDiagnostics=0
export DOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 DOTNET_CLI_HOME="$INLAY_BUILD/home"
# These programs end too soon to gain from being optimised again.
export DOTNET_TieredPGO=0 DOTNET_TC_CallCounting=0 DOTNET_gcServer=0
export TMPDIR="$INLAY_BUILD/scratch"
rm -rf "$TMPDIR"
mkdir -p "$TMPDIR" "$INLAY_BUILD"/{home,no-packages,net,mono}
trap 'rm -rf "$TMPDIR"' EXIT

dotnet=$(realpath "$(command -v dotnet)")
sdk=$(dotnet --list-sdks | sed -nE '$s|^([^ ]+) \[(.*)\]$|\2/\1|p')
version=${sdk##*/}
packs=("$sdk/../../packs/Microsoft.NETCore.App.Ref/${version%%.*}".*/ref/net*)
framework=${packs[-1]}
built="$INLAY_BUILD/msbuild/bin"
net="$INLAY_BUILD/net" mono="$INLAY_BUILD/mono"

# Much quicker than MSBuild. Nothing may need more than the C# that Unity has.
csc() {
    dotnet "$sdk/Roslyn/bincore/csc.dll" -nologo -nostdlib -langversion:9 -nullable:enable -warn:9999 -warnaserror "$@"
}
for_net() {
    local references=("$framework"/*.dll)
    csc "${references[@]/#/-r:}" -define:NET "$@"
}
for_mono() {
    csc -r:"$sdk/ref/netstandard.dll" -r:"$mono/Inlay.Managed.dll" "$@"
}

# Leaves an executable that runs a program, which finds the native library beside itself.
wrap() {
    printf '#!/usr/bin/env bash\nDOTNET_SYSTEM_GLOBALIZATION_INVARIANT=1 exec %q %q "$@"\n' "$dotnet" "$2" >"$1"
    chmod +x "$1"
}

# The binding for both targets and the sample, as a user builds them.
dotnet build Inlay.slnx --configuration Release --artifacts-path "$INLAY_BUILD/msbuild" \
    --source "$INLAY_BUILD/no-packages" --disable-build-servers -maxcpucount:1 -verbosity:quiet -terminallogger:off \
    -warnaserror -p:EnableNETAnalyzers=true -p:AnalysisLevel=10-recommended -p:UseAppHost=false -p:NuGetAudit=false
wrap "$INLAY_BUILD/sample" "$built/Sample/release/Sample.dll"

cp "$built"/Sample/release/{Inlay.Managed.dll,libinlay.so} "$net"
readme_block csharp >"$net/Readme.cs"
for_net -r:"$net/Inlay.Managed.dll" -out:"$net/Readme.dll" "$net/Readme.cs"
for_net -r:"$net/Inlay.Managed.dll" -out:"$net/Inlay.Tests.dll" -unsafe Tests/*.cs
for program in Readme Inlay.Tests; do
    cp "$built/Sample/release/Sample.runtimeconfig.json" "$net/$program.runtimeconfig.json"
done
wrap "$INLAY_BUILD/readme" "$net/Readme.dll"

python3 Tests/Unity/make_fixtures.py "$INLAY_TEST_DATA" "$TMPDIR"
INLAY_UNITY_PACKAGE=$(python3 ../unity/assemble.py "$INLAY_BUILD" \
    linux-x64="$INLAY_SDK" android-arm64="$TMPDIR/sdk" ios-arm64="$TMPDIR/sdk")
export INLAY_UNITY_PACKAGE
components=("$INLAY_UNITY_PACKAGE"/Runtime/*.cs Tests/Unity/UnityStandIn.cs)

# Unity compiles the binding from its sources. This is a player's build, and the next an editor's.
for_net -target:library -out:"$net/Player.dll" -unsafe -define:'UNITY_IOS;UNITY_2021_2_OR_NEWER' \
    "$INLAY_UNITY_PACKAGE"/Plugins/Managed/*.cs "${components[@]}"

# Debian has Mono's own facades for .NET Standard only in mono-devel.
cp "$sdk"/Microsoft/Microsoft.NET.Build.Extensions/{net461/lib/netstandard,net47/lib/System.ValueTuple}.dll "$mono"
cp "$built/Inlay/release_netstandard2.0/Inlay.Managed.dll" "$mono"
for_mono -target:library -out:"$mono/Inlay.Unity.dll" -doc:"$mono/Inlay.Unity.xml" -define:UNITY_EDITOR \
    "${components[@]}"
(cd ../unity && readme_block csharp) >"$mono/Readme.cs"
for_mono -r:"$mono/Inlay.Unity.dll" -out:"$mono/Inlay.Tests.exe" -unsafe Tests/*.cs Tests/Unity/{*Tests,Player}.cs \
    "$INLAY_UNITY_PACKAGE"/Samples~/*/*.cs "$mono/Readme.cs"

timeout -s KILL 300 dotnet "$net/Inlay.Tests.dll" "$@"
LD_LIBRARY_PATH="$INLAY_UNITY_PACKAGE/Plugins/linux-x64" timeout -s KILL 300 mono "$mono/Inlay.Tests.exe" "$@"

echo 'unsigned il_abi_version(void) { return 0; }' | cc -shared -x c -o "$TMPDIR/libinlay.so" -
LD_LIBRARY_PATH="$TMPDIR" mono "$mono/Inlay.Tests.exe" --old-library
