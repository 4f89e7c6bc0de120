@echo off
rem Set up, then run the tests. Arguments go to pytest.
setlocal
set "launcher=python"
if defined PYTHON set "launcher=%PYTHON%"
"%launcher%" "%~dp0tasks.py" test %*
