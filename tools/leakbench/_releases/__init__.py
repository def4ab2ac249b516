"""Versions of the code as the axis: releases, wheels and commits, run side by side or bisected."""
