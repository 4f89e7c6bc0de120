@echo off
rem Set up, then run the quick SST-2 example. Arguments go to examples/sst2.py.
setlocal
set "launcher=python"
if defined PYTHON set "launcher=%PYTHON%"
"%launcher%" "%~dp0tasks.py" quickstart %*
