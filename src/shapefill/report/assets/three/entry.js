export { AmbientLight, BufferAttribute, BufferGeometry, DirectionalLight, DoubleSide, Mesh, MeshLambertMaterial, PerspectiveCamera, Points, Scene, ShaderMaterial, WebGLRenderer } from "three";
export { OrbitControls } from "three/addons/controls/OrbitControls.js";
