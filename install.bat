@echo off
rem Starts install.py, for a double click or from cmd. Without a Python, install.ps1 gets one.
rem It has no labels, as cmd loses its place among them if git has changed the line ends.
setlocal DisableDelayedExpansion
set "STARTER_CHECK=import _ssl, sys, zlib; sys.exit(sys.version_info < (3, 10))"
set "STARTER_PYTHON="
rem A bare "python" may be a batch file, as pyenv's is, from which cmd would never return.
python.exe -I -S -c "%STARTER_CHECK%" >nul 2>&1 && set "STARTER_PYTHON=python.exe"
if not defined STARTER_PYTHON py.exe -3 -I -S -c "%STARTER_CHECK%" >nul 2>&1 && set "STARTER_PYTHON=py.exe -3"
rem Started from PowerShell 7, Windows PowerShell would inherit modules that it cannot load.
if not defined STARTER_PYTHON set "PSModulePath="
set STARTER_RUN="%SystemRoot%\System32\WindowsPowerShell\v1.0\powershell.exe" -NoProfile -ExecutionPolicy Bypass -File "%~dp0install.ps1"
if defined STARTER_PYTHON set STARTER_RUN=%STARTER_PYTHON% "%~dp0install.py"
rem Only Explorer starts a file as cmd /c ""FILE" ", and its window would close at once.
set "STARTER_END="
setlocal EnableDelayedExpansion
set "STARTER_LINE=!CMDCMDLINE!."
set "STARTER_LINE=!STARTER_LINE:"=#!"
if /i "!STARTER_LINE:~-8!"==".bat# #." (endlocal & set "STARTER_END=& pause") else endlocal
rem One line does the rest, as an update may replace this file, and cmd would read on in the new one.
%STARTER_RUN% %* & call set "STARTER_STATUS=%%ERRORLEVEL%%" %STARTER_END% & setlocal EnableDelayedExpansion & exit /b !STARTER_STATUS!
