# Starts install.py, and first gets a Python if this machine has none. For PowerShell 5.1 and 7:
#   powershell -ExecutionPolicy Bypass -File install.ps1 [OPTIONS]
$ProgressPreference = 'SilentlyContinue'
$words = @($args | ForEach-Object { $_ -join ',' })
if (-not $MyInvocation.Line) {
    # -File splits an option at a colon, so take the words as they were given.
    $given = [Environment]::GetCommandLineArgs()
    $words = @($given | Select-Object -Skip (1 + [array]::IndexOf($given, @($given -like '*.ps1')[0])))
}
$onWindows = $env:OS -eq 'Windows_NT'

# What follows `run PROGRAM` is that program's.
$own = @(); $isRun = $false
foreach ($word in $words) {
    $isValue = $own -and $own[-1] -cmatch '^(-[if]|--python(-[a-z]+)?|--index-url|--find-links)$'
    if ($isRun -and -not $isValue -and $word -notlike '-*') { break }
    $isRun = $isRun -or ($word -ceq 'run' -and -not $isValue)
    $own += $word
}

function Get-Key($name, $default) {
    # A studio's table can say where Pythons come from, and where they are kept.
    $text = (Get-Content -LiteralPath "$PSScriptRoot/pyproject.toml" -Encoding UTF8 -ErrorAction SilentlyContinue) -join "`n"
    if ($text -notmatch "(?m)^\[tool\.studio-installer\](?:.|\n(?!\[))*?^ *$name *= *[`"']([^`"']+)") { return $default }
    $value = $Matches[1]
    if ($value -eq 'none' -or $value -like '*://*') { $value } else { [IO.Path]::Combine($PSScriptRoot, ($value -replace '^~', $HOME)) }
}
function Get-Option($name, $default) {
    $value = [Environment]::GetEnvironmentVariable("STUDIO_INSTALL_$($name.ToUpper().Replace('-', '_'))")
    for ($i = 0; $i -lt $own.Count; $i++) {
        if ($own[$i] -ceq "--$name") { $value = $own[$i + 1] }
        if ($own[$i] -clike "--$name=*") { $value = $own[$i].Substring($name.Length + 3) }
    }
    if ($value) { $value } else { $default }
}
function Test-Switch($name) { $own -ccontains "--$name" -or (Get-Option $name '0') -notin '0', 'false', 'no', 'off' }
function Get-Setting($name) {
    # A shipped install.py has them all, and a checkout has them in these files.
    $files = 'install.py', 'installer/studio_installer/starter-pins.toml', 'installer/studio_installer/bootstrap/fetching.py', 'constraints/pythons.toml', 'pyproject.toml'
    $lines = $files | ForEach-Object { Get-Content -LiteralPath "$PSScriptRoot/$_" -ErrorAction SilentlyContinue }
    foreach ($line in $lines) { if ($line -match "^$name *= *[`"']([^`"']*)") { return $Matches[1] } }
}
function Stop-Run($status, $code, $message, $fix) {
    $message = $message -replace '://[^/ ]*@', '://' -replace '\s+', ' '
    $result = [ordered]@{ v = 1; event = 'result'; ok = $false; exit = $status; overall = 0; backend = $null; variant = $null; torch = $null; serves = @()
        packages = @{}; skipped = @(); changed = @(); problems = @(); runtime = @{}; log = $null; error = @{ code = $code; message = $message; fix = $fix } }
    if (Test-Switch json) { $result | ConvertTo-Json -Compress } else { [Console]::Error.WriteLine("error: $message`n$fix") }
    exit $status
}
function Invoke-WithProgress($code) {
    # Runs code with the further arguments on another thread, and meanwhile shows how much has reached the disk.
    $shell = [powershell]::Create().AddScript("$code")
    foreach ($argument in $args) { $null = $shell.AddArgument($argument) }
    $running = $shell.BeginInvoke()
    try {
        while (-not $running.AsyncWaitHandle.WaitOne(1000)) {
            $bytes = [long](Get-ChildItem -LiteralPath $work, "$pythons/.temp" -Recurse -File -Force -ErrorAction SilentlyContinue | Measure-Object Length -Sum).Sum
            if (Test-Switch json) { [Console]::Out.WriteLine("{`"v`": 1, `"event`": `"progress`", `"name`": `"python`", `"done`": $bytes, `"total`": null, `"unit`": `"bytes`", `"overall`": 0.0}") }
            elseif (++$script:seconds % 3 -eq 0) { [Console]::Error.WriteLine("  $([long]($bytes / 1e6)) MB on disk after $seconds s") }
        }
        try { $shell.EndInvoke($running) } catch { throw $_.Exception.InnerException.Message }
    } finally { $shell.Dispose() }
}
function Stop-WithoutPython($why) { Stop-Run 3 'no-usable-torch' "This machine has no Python 3.10 or newer, and $why." $signed }
function Stop-Failed($said) {
    if ($said -match '\b4551\b|Application Control') { Stop-Run 6 'disk' "Smart App Control, or a company policy, has blocked a file that is not signed. $said" $signed }
    if ($said -match 'space|too large|quota|denied|read-only|not start|os error (5|112)\b') { Stop-Run 6 'disk' "Could not write or run files in $pythons. $said" 'Free some space there, or choose another folder with --python-dir.' }
    Stop-Run 5 'network' "Could not get a Python. $said" 'Check the network and any proxy, and run this again. --index-url and --python-mirror name mirrors.'
}
function Find-Python {
    $asked = Get-Option python 'python'
    $fetched = Get-ChildItem -LiteralPath $pythons -ErrorAction SilentlyContinue | Where-Object Name -Like 'cpython-3.*.*' | ForEach-Object { "$($_.FullName)/python.exe", "$($_.FullName)/bin/python" }
    foreach ($python in @($asked, "$asked/python.exe", 'python', 'python3', 'py') + $fetched | Where-Object { $_ }) {
        try { if ((& $python -I -S -c 'import _ssl, sys, zlib; print(sys.version_info >= (3, 10))' 2>$null) -eq 'True') { return $python } } catch { $script:refusal = "$_" }
    }
}
function Get-NetrcLogin($server) {
    $text = $env:NETRC, "$HOME/.netrc", "$HOME/_netrc" | Where-Object { $_ } | ForEach-Object { Get-Content -LiteralPath $_ -ErrorAction SilentlyContinue }
    $entry = ("$text" -split '(?:^|\s)machine\s+') -match "^$([regex]::Escape($server))\s" | Select-Object -First 1
    if ($entry) { ('login', 'password' | ForEach-Object { [regex]::Match($entry, "\s$_\s+(\S+)").Groups[1].Value.Trim('"') }) -join ':' }
}
function Get-Wheel($name, $target) {
    $index = (Get-Option index-url @(($env:PIP_INDEX_URL, (Get-Setting _DEFAULT_INDEX)) | Where-Object { $_ })[0]).TrimEnd('/')
    $page, $web = [uri]"$index/uv/", @{ UseBasicParsing = $true; TimeoutSec = 600 }
    [Net.ServicePointManager]::SecurityProtocol = [Net.ServicePointManager]::SecurityProtocol -bor [Net.SecurityProtocolType]::Tls12
    if ($env:PIP_PROXY) { $web.Proxy = $env:PIP_PROXY }
    $login = if ($page.UserInfo) { [uri]::UnescapeDataString($page.UserInfo) } else { Get-NetrcLogin $page.Host }
    if ($login) { $web.Headers = @{ Authorization = 'Basic ' + [Convert]::ToBase64String([Text.Encoding]::UTF8.GetBytes($login)) } }
    if ((Invoke-WebRequest $page @web).RawContent -notmatch "href=[`"']([^`"']*$name[^`"'#]*)") { throw "$index does not list $name." }
    $link = [uri]::new($page, [Net.WebUtility]::HtmlDecode($Matches[1]))
    if ($link.Authority -ne $page.Authority) { $web.Remove('Headers') }
    Invoke-WithProgress {
        param($link, $web, $target)
        $ProgressPreference, $ErrorActionPreference = 'SilentlyContinue', 'Stop'
        [IO.File]::WriteAllBytes($target, (Invoke-WebRequest $link @web).RawContentStream.ToArray())
    } $link $web $target
}

$signed = 'Install a signed one with `winget install Python.Python.3.13` or from https://www.python.org/downloads/, and run this again.'
$data = if ($onWindows) { "$env:LOCALAPPDATA/Programs" } elseif ($env:XDG_DATA_HOME) { $env:XDG_DATA_HOME } else { "$HOME/.local/share" }
$pythons = [IO.Path]::Combine($PWD.ProviderPath, (Get-Option python-dir (Get-Key python-dir "$data/studio-installer/python")))
if (-not ($python = Find-Python)) {
    $mirror, $list, $offline = (Get-Option python-mirror (Get-Key python-mirror $env:UV_PYTHON_INSTALL_MIRROR)), (Get-Option python-list (Get-Key python-list)), (Test-Switch offline)
    if ((Test-Path -LiteralPath "$PSScriptRoot/bundle.json", "$PSScriptRoot/python/list.json") -notcontains $false) { $mirror, $list, $offline = "$PSScriptRoot/python", "$PSScriptRoot/python/list.json", $true }
    if ($mirror -eq 'none') { Stop-WithoutPython 'none is fetched under --python-mirror none' }
    if ($mirror -and $mirror -notmatch '://') { $mirror = [uri]::new([IO.Path]::Combine($PWD.ProviderPath, $mirror)).AbsoluteUri }
    $system = if ($onWindows) { 'Windows_' + @(($env:PROCESSOR_ARCHITEW6432, $env:PROCESSOR_ARCHITECTURE) | Where-Object { $_ })[0] } else { (uname -sm) -replace ' ', '_' }
    $name, $sha256, $null = "$(Get-Setting "uv_$system")".Split(' ')
    if (-not $name) { Stop-WithoutPython "none can be fetched for $system" }
    $wheel = "$PSScriptRoot/tools/$name", "$(Get-Option find-links $env:PIP_FIND_LINKS)/$name" | Where-Object { Test-Path -LiteralPath $_ } | ForEach-Object { Convert-Path -LiteralPath $_ } | Select-Object -First 1
    if ($offline -and -not ($wheel -and $mirror -like 'file:*')) { Stop-WithoutPython 'none is fetched offline' }
    if (Test-Switch json) { [Console]::Out.WriteLine('{"v": 1, "event": "stage", "name": "bootstrap", "message": "Fetching Python", "overall": 0.0}') }
    else { [Console]::Error.WriteLine("No Python 3.10 or newer was found. Fetching one into $pythons ...") }
    $work = "$pythons/.starter-$PID"
    try {
        $null = [IO.Directory]::CreateDirectory($work)
        if (-not $wheel) { Get-Wheel $name ($wheel = "$work/$name") }
        if (([BitConverter]::ToString([Security.Cryptography.SHA256]::Create().ComputeHash([IO.File]::ReadAllBytes($wheel))) -replace '-') -ne $sha256) { throw "$name has the wrong hash: a proxy or mirror may hold a bad copy." }
        Add-Type -AssemblyName System.IO.Compression.FileSystem
        $zip = [IO.Compression.ZipFile]::OpenRead($wheel)
        try { [IO.Compression.ZipFileExtensions]::ExtractToFile(@($zip.Entries | Where-Object FullName -Match 'scripts/uv(\.exe)?$')[0], "$work/uv.exe", $true) } finally { $zip.Dispose() }
        $options = @('--quiet', '--no-config', '--system-certs', '--no-bin', '--no-registry', '--cache-dir', $work, '--install-dir', $pythons.TrimEnd('\'))
        if ($mirror) { $options += '--mirror', $mirror }
        if ($list) { $options += '--python-downloads-json-url', $list }
        $range = Get-Setting python_for_starters
        foreach ($wanted in ("$(Get-Option python)" -replace '^([12]\..*|3\.\d(\..*)?)$'), "$range,$(Get-Setting requires-python)".TrimEnd(','), $range | Where-Object { $_ }) {
            $said, $failed = Invoke-WithProgress {
                param($folder, $uv, $options, $wanted)
                Set-Location -LiteralPath $folder
                "$(& $uv python install @options $wanted 2>&1)", $LASTEXITCODE
            } $PWD.ProviderPath "$work/uv.exe" $options $wanted
            if ($said -notmatch 'No download found|not a valid Python download') { break }
        }
        if ($failed -and $said -match 'No download found') { Stop-WithoutPython 'the list of Pythons has none that fits' }
        if ($failed) { throw $said }
        if (-not ($python = Find-Python)) { throw "The Python there does not start. $refusal" }
    } catch { Stop-Failed "$_" } finally { Remove-Item -LiteralPath $work -Recurse -Force -ErrorAction SilentlyContinue }
}

$words = @("$PSScriptRoot/install.py") + $words
if ($PSNativeCommandArgumentPassing -in 'Standard', 'Windows') { & $python @words; exit $LASTEXITCODE }
# Before 7.3, PowerShell drops quotes and empty words, so the command line is spelled out here.
$env:STUDIO_STARTER_WORDS = ($words | ForEach-Object { '"' + ($_ -replace '(\\*)"', '$1$1\"' -replace '(\\+)$', '$1$1') + '"' }) -join ' '
& $python --% %STUDIO_STARTER_WORDS%
$env:STUDIO_STARTER_WORDS = $null
exit $LASTEXITCODE
