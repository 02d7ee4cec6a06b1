import js from '@eslint/js';
import globals from 'globals';

export default [
  { ignores: ['build*/', '.cache/', '**/dist/'] },
  js.configs.recommended,
  {
    // Tests hand functions to a browser, so both sets of globals are in use side by side.
    languageOptions: { globals: { ...globals.nodeBuiltin, ...globals.browser } },
    rules: {
      eqeqeq: ['error', 'smart'],
      'no-var': 'error',
      'prefer-const': 'error',
      'no-unused-vars': ['error', { ignoreRestSiblings: true }],
    },
  },
];
